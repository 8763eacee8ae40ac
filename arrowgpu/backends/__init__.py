"""The operations that a CPU or a GPU carries out, behind one protocol."""
