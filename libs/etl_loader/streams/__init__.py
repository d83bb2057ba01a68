"""Change streams: the events of Debezium and Datastream, and the rows that they stand for."""
