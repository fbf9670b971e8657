name: signed_distance
weight: 0.01
# Distances are capped here, in input pixels.
reach: 64
