"""From what is in sight to a picture: cards and wires, their colours, their layout, and SVG."""
