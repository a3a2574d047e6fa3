# Fisher's irises: three species, from four lengths in cm.
example: iris
