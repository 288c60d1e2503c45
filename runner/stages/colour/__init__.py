"""The stages that develop and grade colour: `demosaic`, `color_matrix`, `lut3d` and `tonemap`."""
