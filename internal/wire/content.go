package wire

// Properties are those of a message. An empty string or a zero is absent.
type Properties struct {
	ContentType, ContentEncoding string
	Headers                      Table
	DeliveryMode, Priority       byte
	CorrelationID, ReplyTo       string
	Expiration, MessageID        string
	Timestamp                    uint64
	Type, UserID, AppID, Cluster string

	sent uint16 // the flags as received, so that an explicit zero is kept
}

// HasPriority tells an explicit priority of 0 from none.
func (p *Properties) HasPriority() bool {
	const flag = 0x8000 >> 4 // its place in list
	return p.Priority != 0 || p.sent&flag != 0
}

// A property points to one of the four kinds of field.
type property struct {
	text  *string
	table *Table
	octet *byte
	time  *uint64
}

// list is in wire order: the first has the highest flag.
func (p *Properties) list() [14]property {
	return [...]property{
		{text: &p.ContentType}, {text: &p.ContentEncoding}, {table: &p.Headers}, {octet: &p.DeliveryMode}, {octet: &p.Priority},
		{text: &p.CorrelationID}, {text: &p.ReplyTo}, {text: &p.Expiration}, {text: &p.MessageID}, {time: &p.Timestamp},
		{text: &p.Type}, {text: &p.UserID}, {text: &p.AppID}, {text: &p.Cluster},
	}
}

const classBasic = 60

// ReadHeader reads the payload of a content header frame.
func ReadHeader(payload []byte) (p Properties, bodySize uint64, err error) {
	d := NewDecoder(payload)
	if d.Short() != classBasic {
		d.fail("content of a class other than basic")
	}
	d.Short() // weight
	bodySize, p.sent = d.LongLong(), d.Short()
	for i, field := range p.list() {
		switch {
		case p.sent&(0x8000>>i) == 0:
		case field.text != nil:
			*field.text = d.ShortString()
		case field.table != nil:
			*field.table = d.Table()
		case field.octet != nil:
			*field.octet = d.Octet()
		default:
			*field.time = d.LongLong()
		}
	}
	return p, bodySize, d.End()
}

// Header returns the payload of a content header frame.
func (p *Properties) Header(bodySize int) Buffer {
	var flags uint16
	var values Buffer
	for i, field := range p.list() {
		flag, before := uint16(0x8000>>i), len(values)
		switch sent := p.sent&flag != 0; {
		case field.text != nil && (*field.text != "" || sent && field.text != &p.Expiration):
			values = values.ShortString(*field.text)
		case field.table != nil && (sent || len(*field.table) > 0):
			values = values.Table(*field.table)
		case field.octet != nil && (sent || *field.octet != 0):
			values = values.Octet(*field.octet)
		case field.time != nil && (sent || *field.time != 0):
			values = values.LongLong(*field.time)
		}
		if len(values) > before {
			flags |= flag
		}
	}
	return append(Buffer{}.Short(classBasic).Short(0).LongLong(uint64(bodySize)).Short(flags), values...)
}
