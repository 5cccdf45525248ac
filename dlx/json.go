package dlx

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/exactjson"
	"github.com/ackq/ackq/internal/record"
)

const lineVersion = 1

// A line is a Letter as it is exported: a stored format, described in docs/formats.md.
type line struct {
	Version        int          `json:"version"`
	Queue          record.Text  `json:"queue,omitempty"`
	Reason         record.Text  `json:"reason,omitempty"`
	Attempts       int          `json:"attempts,omitempty"`
	Error          record.Text  `json:"error,omitempty"`
	FailedAt       *preciseTime `json:"failed_at,omitempty"`
	OriginalUserID record.Text  `json:"original_user_id,omitempty"`
	Stream         record.Text  `json:"stream,omitempty"`
	Offset         *int64       `json:"offset,omitempty"`
	Unreadable     bool         `json:"unreadable,omitempty"`
	record.Record
}

// MarshalJSON implements [json.Marshaler]. It writes the line of "ackq dlq export",
// which keeps binary bodies and the types of headers as they were received.
func (l Letter) MarshalJSON() ([]byte, error) {
	out := line{
		Version: lineVersion, Queue: record.Text(l.Queue), Reason: record.Text(l.Reason), Attempts: l.Attempts,
		Error: record.Text(l.Error), OriginalUserID: record.Text(l.OriginalUserID), Stream: record.Text(l.Stream),
		Record: record.New(l.Exchange, l.RoutingKey, &l.Message), Unreadable: l.Unreadable,
	}
	if !l.FailedAt.IsZero() {
		out.FailedAt = (*preciseTime)(&l.FailedAt)
	}
	if l.Stream != "" {
		out.Offset = &l.Offset
	}
	return json.Marshal(out)
}

// UnmarshalJSON implements [json.Unmarshaler]. It replaces all of l, and refuses
// JSON that is not an export line of a version that it knows.
func (l *Letter) UnmarshalJSON(data []byte) error {
	if err := exactjson.CheckText(data); err != nil {
		return fmt.Errorf("dlx: the export line is not valid text; save it as UTF-8: %w", err)
	}
	var in line
	err := json.Unmarshal(data, &in)
	switch {
	case in.Version != 0 && in.Version != lineVersion:
		return fmt.Errorf("dlx: the export line has version %d, and this ackq reads version %d; upgrade it", in.Version, lineVersion)
	case err != nil:
		return fmt.Errorf("dlx: not an export line: %w", err)
	case in.Version == 0:
		return errors.New(`dlx: not an export line: it has no "version"`)
	}
	*l = Letter{
		Message: in.Message(), Queue: string(in.Queue), Stream: string(in.Stream),
		Exchange: string(in.Exchange), RoutingKey: string(in.RoutingKey), OriginalUserID: string(in.OriginalUserID),
		Reason: Reason(in.Reason), Attempts: in.Attempts, Error: string(in.Error), Unreadable: in.Unreadable,
	}
	if in.FailedAt != nil {
		l.FailedAt = time.Time(*in.FailedAt)
	}
	if in.Offset != nil {
		l.Offset = *in.Offset
	}
	return nil
}

// A preciseTime is a record.Time that keeps fractions of a second.
type preciseTime time.Time

func (t preciseTime) MarshalJSON() ([]byte, error) {
	if data, err := time.Time(t).UTC().MarshalJSON(); err == nil {
		return data, nil
	}
	return record.Time(t).MarshalJSON()
}

func (t *preciseTime) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return (*time.Time)(t).UnmarshalJSON(data)
	}
	return (*record.Time)(t).UnmarshalJSON(data)
}
