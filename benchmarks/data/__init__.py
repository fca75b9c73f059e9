"""Generated inputs. Each is made once and kept in the cache."""
