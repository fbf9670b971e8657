name: ce
