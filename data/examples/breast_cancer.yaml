# Wisconsin breast cancer: malignant or benign, from 30 measures of cell nuclei.
example: breast_cancer
