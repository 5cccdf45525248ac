package wire

// A Method is a class in its high 16 bits and a method in its low ones.
type Method uint32

// The methods that a broker reads or writes. A reply that is not listed is its
// request plus one: see Method.Ok.
const (
	ConnectionStart     Method = 10<<16 | 10
	ConnectionTune      Method = 10<<16 | 30
	ConnectionOpen      Method = 10<<16 | 40
	ConnectionClose     Method = 10<<16 | 50
	ConnectionBlocked   Method = 10<<16 | 60
	ConnectionUnblocked Method = 10<<16 | 61
	ConnectionSecret    Method = 10<<16 | 70

	ChannelOpen  Method = 20<<16 | 10
	ChannelFlow  Method = 20<<16 | 20
	ChannelClose Method = 20<<16 | 40

	ExchangeDeclare  Method = 40<<16 | 10
	ExchangeDelete   Method = 40<<16 | 20
	ExchangeBind     Method = 40<<16 | 30
	ExchangeUnbind   Method = 40<<16 | 40
	ExchangeUnbindOk Method = 40<<16 | 51

	QueueDeclare Method = 50<<16 | 10
	QueueBind    Method = 50<<16 | 20
	QueuePurge   Method = 50<<16 | 30
	QueueDelete  Method = 50<<16 | 40
	QueueUnbind  Method = 50<<16 | 50

	BasicQos      Method = 60<<16 | 10
	BasicConsume  Method = 60<<16 | 20
	BasicCancel   Method = 60<<16 | 30
	BasicPublish  Method = 60<<16 | 40
	BasicReturn   Method = 60<<16 | 50
	BasicDeliver  Method = 60<<16 | 60
	BasicGet      Method = 60<<16 | 70
	BasicGetEmpty Method = 60<<16 | 72
	BasicAck      Method = 60<<16 | 80
	BasicReject   Method = 60<<16 | 90
	BasicRecover  Method = 60<<16 | 110
	BasicNack     Method = 60<<16 | 120

	ConfirmSelect Method = 85<<16 | 10

	TxSelect   Method = 90<<16 | 10
	TxCommit   Method = 90<<16 | 20
	TxRollback Method = 90<<16 | 30
)

// Ok returns the reply to m.
func (m Method) Ok() Method {
	if m == ExchangeUnbind {
		return ExchangeUnbindOk
	}
	return m + 1
}

// Begin starts the payload of a method frame.
func (m Method) Begin() Buffer { return make(Buffer, 0, 64).Long(uint32(m)) }

// Method reads which method a payload holds.
func (d *Decoder) Method() Method { return Method(d.Long()) }
