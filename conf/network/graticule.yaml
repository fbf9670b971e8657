name: graticule
hidden: 256
dimensions: 64
