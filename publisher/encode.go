package publisher

import (
	"fmt"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/exactjson"
)

// JSON returns a message whose body is v as JSON, for [envelope.JSON] to decode.
// A string that is not UTF-8 is [ErrInvalid], since JSON cannot carry it.
func JSON(v any) (envelope.Message, error) { return Encode(exactjson.Marshal, "application/json", v) }

// Encode returns a message of that content type whose body is encode(v). If
// encode fails, the error matches [ErrInvalid].
func Encode(encode func(any) ([]byte, error), contentType string, v any) (envelope.Message, error) {
	body, err := encode(v)
	if err != nil {
		return envelope.Message{}, fmt.Errorf("%w: encode the body: %w", ErrInvalid, err)
	}
	return envelope.Message{Body: body, ContentType: contentType}, nil
}
