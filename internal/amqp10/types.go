// Package amqp10 converts between the AMQP 1.0 form in which a stream stores a message and
// the AMQP 0-9-1 form. It follows RabbitMQ's rules, so that a message is the same whether
// the broker or this package has converted it. docs/formats.md has the table.
package amqp10

// Rules are where the versions of RabbitMQ differ.
type Rules struct {
	// JoinsData says that several data sections become one body, and that a body which stays
	// encoded is as it was stored, with the footer. That is so from 4.0.
	JoinsData bool

	// QueueAddress says that a reply-to of "q" is stored as "/queues/q". That is so from 4.2.
	QueueAddress bool

	// FrameMax is the frame size of AMQP 0-9-1, which the headers must fit.
	FrameMax int
}

// The codes of the types. The upper four bits say how the size is given.
const (
	codeDescribed = 0x00
	codeNull      = 0x40
	codeTrue      = 0x41
	codeFalse     = 0x42
	codeUint0     = 0x43
	codeUlong0    = 0x44
	codeList0     = 0x45
	codeUbyte     = 0x50
	codeByte      = 0x51
	codeUint8     = 0x52
	codeUlong8    = 0x53
	codeInt8      = 0x54
	codeLong8     = 0x55
	codeBool      = 0x56
	codeUshort    = 0x60
	codeShort     = 0x61
	codeUint      = 0x70
	codeInt       = 0x71
	codeFloat     = 0x72
	codeUlong     = 0x80
	codeLong      = 0x81
	codeDouble    = 0x82
	codeTimestamp = 0x83
	codeUUID      = 0x98

	// These have a size of one byte, or of four with the bit wide.
	codeBinary = 0xa0
	codeString = 0xa1
	codeSymbol = 0xa3
	codeList   = 0xc0
	codeMap    = 0xc1
	codeArray  = 0xe0
	wide       = 0x10
)

// The sections of a message, in their order.
const (
	sectionHeader = 0x70 + iota
	sectionDeliveryAnnotations
	sectionAnnotations
	sectionProperties
	sectionApplicationProperties
	sectionData
	sectionSequence
	sectionValue
	sectionFooter
)

// sectionNames are what a writer may use in place of those numbers.
var sectionNames = []string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map", "amqp:properties:list",
	"amqp:application-properties:map", "amqp:data:binary", "amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// The places of the fields in the header section.
const (
	fieldDurable = iota
	fieldPriority
	fieldTTL
)

// The places of the fields in the properties section.
const (
	fieldMessageID = iota
	fieldUserID
	_ // to
	_ // subject
	fieldReplyTo
	fieldCorrelationID
	fieldContentType
	fieldContentEncoding
	_ // absolute-expiry-time
	fieldCreationTime
	fieldGroupID
)

const (
	// encodedType is the Type of a message whose body is AMQP 1.0 sections.
	encodedType = "amqp-1.0"

	queuePrefix = "/queues/"
	uuidPrefix  = "urn:uuid:"

	keyExchange   = "x-exchange"
	keyRoutingKey = "x-routing-key"
	keyType       = "x-basic-type"
	keyPriority   = "x-basic-priority"
	keyExpiration = "x-basic-expiration"
	keyCC         = "x-cc"
	keyOffset     = "x-stream-offset"
)
