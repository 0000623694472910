#include "go_asm.h"
#include "textflag.h"

// Go's assembler has no AMX instructions, so these macros spell their VEX
// encodings. They take registers by number.
#define rCX 1
#define rDX 2
#define rBX 3
#define rSI 6
#define rDI 7
#define r8 8
#define r9 9
#define r10 10

#define LDTILECFG_AX BYTE $0xC4; BYTE $0xE2; BYTE $0x78; BYTE $0x49; BYTE $0x00
#define TILERELEASE BYTE $0xC4; BYTE $0xE2; BYTE $0x78; BYTE $0x49; BYTE $0xC0
#define TILEZERO(tile) BYTE $0xC4; BYTE $0xE2; BYTE $0x7B; BYTE $0x49; BYTE $(0xC0|(tile<<3))

// Row i of the tile is at base + offset + i*stride.
#define TILEMOVE(prefix, tile, base, stride, offset) \
	BYTE $0xC4; BYTE $(0xE2^((stride>>3)<<6)^((base>>3)<<5)); BYTE $prefix; BYTE $0x4B; \
	BYTE $(0x44|(tile<<3)); BYTE $(((stride&7)<<3)|(base&7)); BYTE $offset
#define TILELOAD(tile, base, stride, offset) TILEMOVE(0x7B, tile, base, stride, offset)
#define TILESTORE(tile, base, stride, offset) TILEMOVE(0x7A, tile, base, stride, offset)

#define TDPBF16PS(sums, x, w) \
	BYTE $0xC4; BYTE $0xE2; BYTE $(((15-w)<<3)|2); BYTE $0x5C; BYTE $(0xC0|(sums<<3)|x)

// The lower band's tiles fault if they are used while they have no rows.
#define UNLESS_LOWER_BAND(label) TESTL R12, R12; JZ label

// DI and BX walk the two bands of dst, SI and CX those of x, and DX the weights.
TEXT ·tilesAMX(SB), NOSPLIT, $0-81
	MOVQ config+0(FP), AX
	LDTILECFG_AX
	MOVBLZX (tileConfig_rows+2)(AX), R12
	MOVQ dst+8(FP), DI
	MOVQ dstStride+16(FP), R8
	MOVQ xStride+32(FP), R9
	MOVQ w+40(FP), R11
	MOVQ stepBytes+48(FP), R10
	MOVQ panels+72(FP), R13

panel:
	IMUL3Q $16, R8, BX
	ADDQ DI, BX
	MOVQ x+24(FP), SI
	IMUL3Q $16, R9, CX
	ADDQ SI, CX
	MOVQ R11, DX
	MOVQ runs+64(FP), AX
	CMPB accumulate+80(FP), $0
	JEQ  zero
	TILELOAD(0, rDI, r8, 0)
	TILELOAD(1, rDI, r8, 64)
	UNLESS_LOWER_BAND(run)
	TILELOAD(2, rBX, r8, 0)
	TILELOAD(3, rBX, r8, 64)
	JMP  run

zero:
	TILEZERO(0)
	TILEZERO(1)
	UNLESS_LOWER_BAND(run)
	TILEZERO(2)
	TILEZERO(3)

run:
	TILELOAD(4, rSI, r9, 0)
	TILELOAD(6, rDX, r10, 0)
	TDPBF16PS(0, 4, 6)
	TILELOAD(7, rDX, r10, 64)
	TDPBF16PS(1, 4, 7)
	UNLESS_LOWER_BAND(next)
	TILELOAD(5, rCX, r9, 0)
	TDPBF16PS(2, 5, 6)
	TDPBF16PS(3, 5, 7)

next:
	ADDQ $64, SI
	ADDQ $64, CX
	LEAQ (DX)(R10*8), DX
	LEAQ (DX)(R10*8), DX
	DECQ AX
	JNZ  run
	TILESTORE(0, rDI, r8, 0)
	TILESTORE(1, rDI, r8, 64)
	UNLESS_LOWER_BAND(stored)
	TILESTORE(2, rBX, r8, 0)
	TILESTORE(3, rBX, r8, 64)

stored:
	ADDQ $128, DI
	ADDQ panelBytes+56(FP), R11
	DECQ R13
	JNZ  panel
	TILERELEASE
	RET
