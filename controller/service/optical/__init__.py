"""Makes and breaks optical circuits as the calendar says.

calendar ─► due circuits ─► Patcher (one for each optical switch) ─► stages, stored ─► intents' conditions
    ▲                          │ troubles
    └──── CircuitManager ◄─────┘ replans around faults, and moves the mesh on
"""
