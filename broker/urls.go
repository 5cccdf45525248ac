package broker

import (
	"fmt"

	"github.com/ackq/ackq/internal/urls"
)

// SplitURLs returns one URL for each node that text names, as [Dial] reads it.
// Dial does this itself; it is for a program that looks at the URLs too.
//
// text may list hosts, as in amqp://user:password@h1:5672,h2:5672/vhost, or whole
// URLs, with commas, semicolons or white space between them. White space and quotes
// around a URL are dropped. The error quotes no part of text.
func SplitURLs(text string) ([]string, error) {
	each, err := urls.Split(text)
	if err != nil {
		return nil, fmt.Errorf("broker: URL: %w", err)
	}
	return each, nil
}
