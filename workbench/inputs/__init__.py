"""Generated inputs, for verdicts, widgets, the command line and tests alike."""

from workbench.inputs.generator import InputGenerator, NoInputs, Sample, ordinary_inputs, random_inputs, valid_inputs

__all__ = ["InputGenerator", "NoInputs", "Sample", "ordinary_inputs", "random_inputs", "valid_inputs"]
