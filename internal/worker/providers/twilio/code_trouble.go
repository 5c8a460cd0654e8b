package twilio

// CodeTrouble is the part of Trouble that concerns codes, whose messages hold nothing of an agent's.
func (c *Client) CodeTrouble() error { return c.codes.last() }
