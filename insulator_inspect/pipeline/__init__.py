"""The steps that read and write a store: reconciling inputs, inspecting, tracking and cropping."""
