"""What the tests of A2A and MCP share: the gateway, its peers, and ways to call them."""
