# A small fabric whose ports have SONiC's names, which `weft topology export --format sonic` needs.
hosts: gpu[1-4]
switches: leaf[1-2],spine[1-2]
links:
  - {a: 'gpu[1-2]', b: leaf1, port_b: 'Ethernet[0,8]', speed: 400G}
  - {a: 'gpu[3-4]', b: leaf2, port_b: 'Ethernet[0,8]', speed: 400G}
  - {a: 'leaf[1-2]', b: spine1, port_a: Ethernet256, port_b: 'Ethernet[0,8]', speed: 800G}
  - {a: 'leaf[1-2]', b: spine2, port_a: Ethernet264, port_b: 'Ethernet[0,8]', speed: 800G}
