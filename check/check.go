// Package check asks RabbitMQ's management API whether ackq's queues are safe under the
// broker's policies, limits and permissions, none of which a client can see over AMQP. It says
// what would be lost, and gives the command that fixes it. It also finds delayed messages
// that are due and have not reached their target.
//
// Call [Run] at start-up, or run "ackq check" in a deploy. It only reads, and it checks a
// queue that does not exist yet as ackq will declare it.
//
// The login needs the management tag and access to the vhost. Reading permissions
// needs the administrator tag, and counting the connections of a vhost that limits
// them needs monitoring. What cannot be read fails the check.
package check

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/httpapi"
	"github.com/ackq/ackq/stream"
)

// Config says what to check. It needs ManagementURL, URL, and a queue or a stream.
type Config struct {
	// ManagementURL is the address of the management API or of any page of its UI,
	// such as http://mq:15672. A login in it takes the place of URL's.
	ManagementURL string

	// URL is the workers' AMQP URL, which is not dialled. It gives the vhost, the user whose
	// permissions and limits are checked, and the default login.
	URL string

	// User is the workers' user, where URL does not name it: with a client
	// certificate, or with Dialer.Credentials.
	User string

	// Token is an OAuth 2 bearer token. It takes the place of any login.
	Token string

	// HTTPClient makes the requests, for its TLS settings or its timeout. The
	// default allows 30 seconds for each. Redirects are never followed.
	HTTPClient *http.Client

	// Queues and Streams are what one worker process reads.
	Queues  []Queue
	Streams []Stream

	// NoDeclare says that the workers declare nothing. They then need fewer
	// permissions, and their queues must exist.
	NoDeclare bool

	// SkipPermissions leaves out the user's permissions, for a login without the
	// administrator tag or a user whom LDAP or OAuth 2 authorizes.
	SkipPermissions bool
}

// A Queue is a work queue. Its dead-letter, delay and suspects queues are checked too, and so
// are the delay queues that the vhost shares.
type Queue struct {
	// Name is the name of the queue. If the broker has a stream or a super stream S, then S and
	// S@G are taken as that [Stream], with G as its group.
	Name string

	// Partitions is the consumer's count of partitions. Zero means as the broker has the
	// queue: with its partitions, unless there is a plain queue of that name.
	Partitions int

	// Options are the consumer's options. A setting that they ask for is not reported.
	Options broker.QueueOptions
}

// A Stream is a stream or a super stream, with the dead-letter queue of a group.
type Stream struct {
	// Name is the name of the stream.
	Name string

	// Group is the readers' group. Without one, the dead-letter queues of all the groups that the
	// broker has are checked too.
	Group string

	// Options are the reader's options.
	Options stream.Options
}

// Run checks the broker. It returns nil only if it could read all that it needs and found no
// danger. Warnings are only in the Report.
//
// The error wraps [ErrDanger] for a danger, and [ErrUnchecked] if the broker or some
// part of it could not be read. The Report then holds all that was found. Any
// other error is a mistake in cfg.
func Run(ctx context.Context, cfg Config) (Report, error) {
	if err := cfg.validate(); err != nil {
		return Report{}, fmt.Errorf("check: %w", err)
	}
	c, err := httpapi.New(httpapi.Config{ManagementURL: cfg.ManagementURL, URL: cfg.URL, User: cfg.User, Token: cfg.Token, HTTPClient: cfg.HTTPClient})
	if err != nil {
		return Report{}, fmt.Errorf("check: %w", err)
	}
	v, err := readVhost(ctx, c)
	if err != nil {
		return Report{}, fmt.Errorf("check: %w: %w", ErrUnchecked, err)
	}
	p, err := newPlan(ctx, c, v, &cfg)
	if err != nil {
		return Report{}, fmt.Errorf("check: %w: %w", ErrUnchecked, err)
	}
	findings := slices.Concat(checkCounts(p), checkTopology(v, p), checkPolicies(v, p))
	var permissions []Finding
	if !cfg.SkipPermissions {
		permissions = checkPermissions(ctx, c, v, p)
	}
	findings = slices.Concat(findings, checkLimits(ctx, c, v, p, deniesLevels(permissions)), permissions, checkUndelivered(ctx, c, v, p))
	if err := ctx.Err(); err != nil {
		return Report{}, fmt.Errorf("check: %w: %w", ErrUnchecked, err)
	}
	report := newReport(v, c.WorkerUser, append(findings, v.patterns.failures()...))
	return report, report.err()
}
