"""One package a method: its switches and recipe in `__init__`, which imports no torch, and its network beside."""

COMMON_ASSUMPTIONS = (
    "Images are resized with the Lanczos filter, and infrared images have three equal channels.",
    "A batch holds P people with K images of each modality, drawn with replacement. An epoch covers the larger "
    "modality once.",
    "Random erasing is the field's version: uniform area and aspect, filled with the ImageNet mean after normalising.",
    "SGD uses Nesterov momentum and weight decay 5e-4. Layers before the necks get a tenth of the stated rate.",
    "Classifiers have no bias, and start from a normal of deviation 0.001.",
)
