package publisher

import (
	"encoding/json"
	"fmt"

	"github.com/ackq/ackq/envelope"
)

// JSON returns a message whose body is v as JSON, for [envelope.JSON] to decode.
func JSON(v any) (envelope.Message, error) { return Encode(json.Marshal, "application/json", v) }

// Encode returns a message of that content type whose body is encode(v). If
// encode fails, the error matches [ErrInvalid].
func Encode(encode func(any) ([]byte, error), contentType string, v any) (envelope.Message, error) {
	body, err := encode(v)
	if err != nil {
		return envelope.Message{}, fmt.Errorf("%w: encode the body: %w", ErrInvalid, err)
	}
	return envelope.Message{Body: body, ContentType: contentType}, nil
}
