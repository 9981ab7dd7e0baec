package wire

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is an encoded protocol buffer. A field that it lacks reads as empty.
type Message []byte

// values yields the encoded values of a field. The RPC library has refused any message whose top level is malformed.
func (m Message) values(field protowire.Number, kind protowire.Type) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := m; len(rest) > 0; {
			number, found, length := protowire.ConsumeField(rest)
			if length < 0 {
				return
			}
			if number == field && found == kind && !yield(rest[protowire.SizeTag(number):length]) {
				return
			}
			rest = rest[length:]
		}
	}
}

// List returns the messages of a repeated field.
func (m Message) List(field protowire.Number) (list []Message) {
	for encoded := range m.values(field, protowire.BytesType) {
		value, _ := protowire.ConsumeBytes(encoded)
		list = append(list, value)
	}
	return list
}

// Get returns a field that is a message.
func (m Message) Get(field protowire.Number) Message {
	if list := m.List(field); len(list) > 0 {
		return list[len(list)-1]
	}
	return nil
}

// Text returns a field that is a string.
func (m Message) Text(field protowire.Number) string { return string(m.Get(field)) }

// Number returns a field that is an integer, a boolean or an enumeration.
func (m Message) Number(field protowire.Number) (value uint64) {
	for encoded := range m.values(field, protowire.VarintType) {
		value, _ = protowire.ConsumeVarint(encoded)
	}
	return value
}

// With appends a field that is a message.
func (m Message) With(field protowire.Number, value Message) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// WithText appends a field that is a string.
func (m Message) WithText(field protowire.Number, value string) Message {
	return m.With(field, Message(value))
}

// WithNumber appends a field that is an integer, a boolean or an enumeration.
func (m Message) WithNumber(field protowire.Number, value uint64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}
