"""The column tables that frames are reduced to, their bytes, and how the tables of several ranks become one."""
