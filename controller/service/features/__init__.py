"""What a controller does beyond booking. Each module or package here has `register(controller)`.

`register` runs once, before the controller does. It adds hooks, listeners and tasks, and may return an object
for others to find with `Controller.feature`.
"""
