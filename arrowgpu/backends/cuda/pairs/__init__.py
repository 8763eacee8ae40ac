"""All close pairs on a GPU, from short codes in cells."""
