"""The column tables that frames are reduced to, and their bytes."""
