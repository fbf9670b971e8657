name: contrastive
# A distance between unit vectors, so at most 2.
margin: 1.2
