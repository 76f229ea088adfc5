"""What a step changed: which nodes stand for which, and the regions between the values that both sides share."""
