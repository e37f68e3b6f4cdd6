"""From run folders to tables. Pandas is imported with these modules."""
