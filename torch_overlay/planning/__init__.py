"""From a source tree and the catalog to states and new bytes. Nothing here writes."""
