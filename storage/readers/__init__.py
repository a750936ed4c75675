"""From files as people save them to datasets. A reader writes nothing, so a refused file changes nothing."""
