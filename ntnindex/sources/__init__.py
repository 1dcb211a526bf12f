"""Where images come from: scanning directories, `ImageSource`, and users' input files."""
