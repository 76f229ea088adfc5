"""What a pass did, in pictures, text and plain data, for the stepper and the HTML report."""
