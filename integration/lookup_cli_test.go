//go:build unix

package integration_test

func (c *cli) withoutPermissionToCount() {
	c.park(3)
	c.proxy.DenyPassive(func(name string) bool { return name != c.queue })
	c.ackq("", 0, `"retrying":null,"retry_tiers":[],"suspects":null,"dead_letter_queue":"`+c.dlq+`","dead_letters":null,"no_permission":["`+c.dlq,
		"status", c.queue, "--json", "--url", c.url)
	c.ackq("", 0, c.dlq+" (no permission)", "status", c.queue, "--url", c.url)
	c.ackq("", 1, "configure permission", "status", c.dlq, "--url", c.url)
	c.ackq("", 0, "replayed 3", "dlq", "replay", c.queue, "--url", c.url)
	c.holds(c.queue, 3)
}

func (c *cli) nodeDown() {
	c.park(1)
	c.proxy.DenyNodeDown(func(queue string) bool { return queue == c.dlq })
	c.ackq("", 4, "start its node", "status", c.queue, "--url", c.url)
	c.ackq("", 4, "start its node", "dlq", "list", c.queue, "--url", c.url)
}
