name: angular_margin
# In radians.
margin: 0.3
scale: 16.0
