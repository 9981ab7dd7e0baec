package fakenvml

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// This file interprets PTX: one kernel without branches, with one 64-bit parameter. It refuses what it does not know.

// memory is a GPU's one allocation, which begins at memoryBase.
type memory []byte

const memoryBase uint64 = 0x7f00_0000_0000

// at returns some bytes, or nil if they are not all inside.
func (m memory) at(address, size uint64) []byte {
	if offset := address - memoryBase; offset < uint64(len(m)) && size <= uint64(len(m))-offset {
		return m[offset : offset+size]
	}
	return nil
}

type ptxKernel struct {
	name string
	code []instruction
	// slots has the index in initial of each register, constant and special value.
	slots   map[string]int
	initial []uint64
}

type instruction struct {
	operation
	operands [4]int
}

type operation struct {
	operands int
	// compute is nil for a load, and for a store.
	compute func(a, b, c uint64) uint64
	stores  bool
}

func low(value uint64) uint64      { return value & math.MaxUint32 }
func toFloat(value uint64) float32 { return math.Float32frombits(uint32(value)) }

var operations = map[string]operation{
	"ld.global.u32":      {operands: 2},
	"st.global.u32":      {operands: 2, stores: true},
	"ld.param.u64":       {operands: 2, compute: func(a, _, _ uint64) uint64 { return a }},
	"cvta.to.global.u64": {operands: 2, compute: func(a, _, _ uint64) uint64 { return a }},
	"mov.u32":            {operands: 2, compute: func(a, _, _ uint64) uint64 { return low(a) }},
	"add.u64":            {operands: 3, compute: func(a, b, _ uint64) uint64 { return a + b }},
	"mul.wide.u32":       {operands: 3, compute: func(a, b, _ uint64) uint64 { return low(a) * low(b) }},
	"mad.lo.u32":         {operands: 4, compute: func(a, b, c uint64) uint64 { return low(a*b + c) }},
	"shr.u32":            {operands: 3, compute: func(a, b, _ uint64) uint64 { return low(a) >> b }},
	"xor.b32":            {operands: 3, compute: func(a, b, _ uint64) uint64 { return low(a ^ b) }},
	"cvt.rn.f32.u32":     {operands: 2, compute: func(a, _, _ uint64) uint64 { return uint64(math.Float32bits(float32(uint32(a)))) }},
	"mul.rn.f32":         {operands: 3, compute: func(a, b, _ uint64) uint64 { return uint64(math.Float32bits(toFloat(a) * toFloat(b))) }},
	"cvt.rzi.u32.f32":    {operands: 2, compute: func(a, _, _ uint64) uint64 { return uint64(min(max(float64(toFloat(a)), 0), math.MaxUint32)) }},
}

var (
	ptxComment   = regexp.MustCompile(`//.*`)
	ptxModule    = regexp.MustCompile(`^\.version \d\.\d \.target sm_\d+ \.address_size 64 \.visible \.entry (\w+)\(\.param \.u64 (\w+)\) \{(.*); ret; \}$`)
	ptxRegisters = regexp.MustCompile(`^\.(?:b32|b64|f32) (%\w+)<(\d+)>$`)
)

// The first slots.
const slotParameter, slotBlock, slotThreads, slotThread = 0, 1, 2, 3

func parsePTX(source string) (*ptxKernel, error) {
	module := ptxModule.FindStringSubmatch(strings.Join(strings.Fields(ptxComment.ReplaceAllString(source, "")), " "))
	if module == nil {
		return nil, errors.New("the module is not one kernel with one parameter")
	}
	k := &ptxKernel{name: module[1], slots: map[string]int{}}
	for _, name := range []string{module[2], "%ctaid.x", "%ntid.x", "%tid.x"} {
		k.declare(name, 0)
	}
	for statement := range strings.SplitSeq(module[3], ";") {
		if err := k.add(strings.TrimSpace(statement)); err != nil {
			return nil, err
		}
	}
	return k, nil
}

func (k *ptxKernel) declare(name string, value uint64) {
	k.slots[name], k.initial = len(k.initial), append(k.initial, value)
}

func (k *ptxKernel) add(statement string) error {
	name, rest, _ := strings.Cut(statement, " ")
	if registers := ptxRegisters.FindStringSubmatch(rest); name == ".reg" && registers != nil {
		count, err := strconv.Atoi(registers[2])
		for n := range count {
			k.declare(fmt.Sprint(registers[1], n), 0)
		}
		return err
	}
	next, operands := instruction{operation: operations[name]}, strings.Split(rest, ",")
	if len(operands) != next.operation.operands {
		return fmt.Errorf("%q is not known", statement)
	}
	for i, operand := range operands {
		operand = strings.Trim(operand, " []")
		if constant, err := strconv.ParseUint(operand, 0, 64); err == nil {
			k.declare(operand, constant)
		}
		var declared bool
		if next.operands[i], declared = k.slots[operand]; !declared {
			return fmt.Errorf("%s is not declared", operand)
		}
	}
	k.code = append(k.code, next)
	return nil
}

// run runs each thread in turn, and reports whether all kept inside the memory.
func (k *ptxKernel) run(blocks, threads uint32, parameter uint64, m memory) bool {
	slots := make([]uint64, len(k.initial))
	for n := range uint64(blocks) * uint64(threads) {
		copy(slots, k.initial)
		slots[slotParameter], slots[slotThreads] = parameter, uint64(threads)
		slots[slotBlock], slots[slotThread] = n/uint64(threads), n%uint64(threads)
		for i := range k.code {
			if !k.code[i].execute(slots, m) {
				return false
			}
		}
	}
	return true
}

func (in *instruction) execute(slots []uint64, m memory) bool {
	first, second := &slots[in.operands[0]], slots[in.operands[1]]
	if in.compute != nil {
		*first = in.compute(second, slots[in.operands[2]], slots[in.operands[3]])
		return true
	}
	address := second
	if in.stores {
		address = *first
	}
	switch word := m.at(address, 4); {
	case word == nil || address%4 != 0:
		return false
	case in.stores:
		binary.LittleEndian.PutUint32(word, uint32(second))
	default:
		*first = uint64(binary.LittleEndian.Uint32(word))
	}
	return true
}
