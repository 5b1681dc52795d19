"""What the tests of replicas share: the stores, the replicas, and scripted agents."""
