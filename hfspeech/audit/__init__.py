"""What is wrong with a corpus: findings from the scan's table, and the report that shows them."""
