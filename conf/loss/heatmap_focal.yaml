name: heatmap_focal
