name: boundary_aware
# The blur of the edges, in input pixels.
sigma: 3.0
# A pixel on an edge weighs 1 + strength times as much as one far from it.
strength: 5.0
