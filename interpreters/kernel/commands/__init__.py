"""What each command does, by family. `table` maps the commands to the functions here."""
