# Simulated people, as set in generate.body: sex from height, weight and jump.
example: body
