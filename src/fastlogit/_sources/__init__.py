"""Where the rows are: in memory, in batches or in Dask partitions."""
