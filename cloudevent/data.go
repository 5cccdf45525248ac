package cloudevent

import (
	"encoding/json"
	"fmt"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/exactjson"
)

// decodeData makes the body of m the data of ev.
func decodeData(ev *event.Event, m envelope.Message) error {
	if len(m.Body) == 0 {
		return nil
	}
	data, err := m.DecodedBody()
	if err != nil {
		return fmt.Errorf("decode the data: %w", err)
	}
	// Event.DataAs cannot read JSON that has a byte-order mark.
	var unmarked json.RawMessage
	if isJSON(mediaType(m.ContentType)) && !json.Valid(data) && envelope.UnmarshalJSON(data, &unmarked) == nil {
		data = unmarked
	}
	setData(ev, data)
	return nil
}

// setData sets data whose text is now UTF-8. It corrects the declared charset, or the
// next receiver of the event would convert the text again.
func setData(ev *event.Event, data []byte) {
	if media, parameters, _ := mime.ParseMediaType(ev.DataContentType()); namesOtherCharset(parameters) && utf8.Valid(data) {
		parameters["charset"] = "utf-8"
		ev.SetDataContentType(mime.FormatMediaType(media, parameters))
	}
	ev.DataEncoded = data
	ev.DataBase64 = needsBase64(*ev)
}

// needsBase64 reports that the SDK's JSON would not carry the data of ev unchanged to every receiver.
func needsBase64(ev event.Event) bool {
	media, parameters, _ := mime.ParseMediaType(ev.DataContentType())
	switch {
	case namesOtherCharset(parameters):
		return true
	case isPlainJSON(media):
		return !json.Valid(ev.Data()) || exactjson.CheckText(ev.Data()) != nil
	case isJSON(media): // the SDK would write a string, and the specification asks for a JSON value
		return true
	}
	return !utf8.Valid(ev.Data())
}

func namesOtherCharset(parameters map[string]string) bool {
	return !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "binary"}, strings.ToLower(parameters["charset"]))
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// isPlainJSON reports a type that the SDK and the specification both take for JSON.
func isPlainJSON(media string) bool {
	return media == "" || media == event.ApplicationJSON || media == event.TextJSON
}

func isJSON(media string) bool {
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}
