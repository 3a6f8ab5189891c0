"""What the coordinator does, free of HTTP: REST, the commands and the console all call it."""
