"""`backport` and `pick`: commits onto topic branches of a fork, by one way of merging."""
