"""Oracle 19c and later, through python-oracledb."""
