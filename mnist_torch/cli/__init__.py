"""Code that the commands share: arguments, help text, exit codes and error printing."""
