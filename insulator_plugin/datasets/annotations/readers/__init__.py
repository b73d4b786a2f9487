"""One reader a label format. Each turns a file into sheets, or gives None when the file is not of its format."""
