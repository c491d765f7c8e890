"""ADD-Net, the 3D ResNet that it is compared with, and the clips that both are trained on."""
