//! The partial products `L[:, r] R[:, r]ᵀ` through `single.cu` and `double.cu`, which read the data in place and
//! centre and scale it as they load it.

use super::Cut;
use crate::base::{Element, Result};
use crate::cuda::kernels::Update;
use crate::cuda::runtime::{Arguments, Gpu, Launch, Program, View, type_name};

/// How a kernel reads an operand.
#[derive(Clone, Copy)]
struct Layout {
    rows: usize,
    stored: Element,
    depth_is_contiguous: bool,
    shift_axis: Option<usize>,
    /// The cells in one load.
    pack: usize,
}

impl Layout {
    fn of(real: Element, x: View) -> Self {
        assert!(x.shifts.is_none_or(|shifts| shifts.element == real));
        let lines = x.oriented(!x.is_row_major());
        let size = x.element.size();
        let pack = 16 / real.size().max(size);
        let aligned = [lines.start as usize, lines.strides[0].unsigned_abs(), lines.shape[1] * size]
            .iter()
            .all(|bytes| bytes.is_multiple_of(pack * size));
        Self {
            rows: x.shape[0],
            stored: x.element,
            depth_is_contiguous: x.is_row_major(),
            shift_axis: x.shifts.map(|shifts| shifts.axis),
            pack: if aligned && lines.strides[1] == size as isize { pack } else { 1 },
        }
    }

    /// The arguments that both kernels' loaders have.
    fn axes(self) -> String {
        let features = self.shift_axis.map_or("UNSHIFTED", |axis| ["ARE_ROWS", "ARE_DEPTH"][axis]);
        format!("{}, {features}", self.depth_is_contiguous)
    }
}

/// Every tiling of both kernels, and among them each layout of the data.
pub fn samples() -> impl Iterator<Item = Program> {
    let shapes = [
        (16, false),
        (32, false),
        (64, false),
        (128, false),
        (20, true),
        (61, true),
        (100, true),
        (300, true),
    ];
    [Element::F32, Element::F64].into_iter().flat_map(move |real| {
        (0..).zip(shapes).map(move |(index, (rows, symmetric))| {
            let [depth_is_contiguous, by_depth, packed] = [1, 2, 4].map(|bit| index & bit != 0);
            let stored = if real == Element::F64 && index == 3 { Element::U8 } else { real };
            let pack = if packed { 16 / real.size() } else { 1 };
            let left = Layout { rows, stored, depth_is_contiguous, shift_axis: Some(by_depth.into()), pack };
            let right = (!symmetric).then_some(Layout { stored: real, shift_axis: None, ..left });
            Kernel::for_layouts(real, left, right).program
        })
    })
}

/// The kernel for two operands, and for any of their runs.
pub struct Kernel {
    program: Program,
    /// The rows and columns of the result that a block makes.
    tile: [usize; 2],
    tiles: usize,
    threads: usize,
    /// How many blocks share a processor, which bounds their registers.
    blocks: usize,
    shared: usize,
    longest_run: usize,
}

impl Kernel {
    /// Without `right` it is `left` again.
    pub fn new(real: Element, left: View, right: Option<View>) -> Self {
        Self::for_layouts(real, Layout::of(real, left), right.map(|x| Layout::of(real, x)))
    }

    fn for_layouts(real: Element, left: Layout, right: Option<Layout>) -> Self {
        let operands = [left, right.unwrap_or(left)];
        let symmetric = right.is_none();
        let width = operands[1].rows.next_power_of_two().clamp(16, 128);
        let kernel = if real == Element::F32 {
            Self::single(operands, width)
        } else {
            Self::double(operands, width, symmetric)
        };
        let [down, across] = [0, 1].map(|side| operands[side].rows.div_ceil(kernel.tile[side]));
        let program = kernel
            .program
            .with("WIDTH", kernel.tile[1])
            .with("BLOCKS", kernel.blocks)
            .with("SYMMETRIC", symmetric);
        Self { program, tiles: if symmetric { down * (down + 1) / 2 } else { down * across }, ..kernel }
    }

    fn single(operands: [Layout; 2], width: usize) -> Self {
        assert!(operands.iter().all(|x| x.stored == Element::F32));
        let [left, right] = operands.map(|x| format!("{}, {}", x.axes(), x.pack > 1));
        // The instruction names each of its accumulators, and their number follows the width.
        let count = width / 2;
        let list = |item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
        let instruction = format!(
            "\"{{ .reg .pred kept; setp.ne.b32 kept, %{}, 0; \
             wgmma.mma_async.sync.aligned.m64n{width}k8.f32.tf32.tf32 \
             {{{}}}, %{count}, %{}, kept, 1, 1; }}\"",
            count + 2,
            list(|index| format!("%{index}")),
            count + 1,
        );
        let program = Program::new("single", Element::F32, Element::F32)
            .with("LEFT", left)
            .with("RIGHT", right)
            .with("WGMMA", instruction)
            .with("ACCUMULATORS", list(|index| format!("\"+f\"(d[{index}])")));
        let blocks = if width == 128 { 1 } else { 2 };
        // Two stages of two planes, whose rows have 128 bytes.
        Self {
            program,
            tile: [128, width],
            tiles: 0,
            threads: 512 / blocks,
            blocks,
            shared: 4 * 128 * (128 + width),
            // It rounds once for 32 products.
            longest_run: 32 * 1024,
        }
    }

    fn double(operands: [Layout; 2], width: usize, symmetric: bool) -> Self {
        let order = if symmetric && operands[0].rows <= width { operands[0].rows.div_ceil(8) } else { 0 };
        let (tile, depth, warps, blocks) = match (order, width) {
            (0, 128) => ([128, 128], 16, [2, 4], 1),
            (0, 64) => ([128, 64], 16, [4, 2], 2),
            (0, _) => ([64, width], 32, [4, 1], 4),
            (_, 128) => ([128, 128], 16, [8, 1], 2),
            _ => ([width.max(32); 2], 32, [4, 1], 4),
        };
        let cells = |side: usize| match operands[side].depth_is_contiguous {
            true => tile[side] * (depth + 4),
            false => depth * (tile[side] + 4),
        };
        let [left, right] = operands.map(|x| format!("{}, {}, {}", type_name(x.stored), x.axes(), x.pack));
        let program = Program::new("double", Element::F64, Element::F64)
            .with("LEFT", left)
            .with("RIGHT", right)
            .with("HEIGHT", tile[0])
            .with("DEPTH", depth)
            .with("WARPS_DOWN", warps[0])
            .with("WARPS_ACROSS", warps[1])
            .with("ORDER", order);
        let shared = 2 * 8 * (cells(0) + if order > 0 { 0 } else { cells(1) });
        Self {
            program,
            tile,
            tiles: 0,
            threads: 32 * warps[0] * warps[1],
            blocks,
            shared,
            longest_run: 16 * 1024,
        }
    }

    pub(super) fn cut(&self, gpu: &Gpu) -> Cut {
        /// With this many waves of blocks, a last one that is not full costs little. One tile fills any wave.
        const WAVES: usize = 4;
        let waves = if self.tiles == 1 { 1 } else { WAVES };
        let runs = (waves * self.blocks * gpu.device.processors / self.tiles).max(1);
        Cut { runs, shortest: 512, longest: self.longest_run }
    }

    /// Writes the product over each run into `parts`, and adds the sums of left's rows to `sums`. The
    /// operands are those that the kernel was made for, cut at whole runs.
    pub(super) fn run(
        &self,
        gpu: &Gpu,
        left: View,
        right: Option<View>,
        run: usize,
        parts: View,
        sums: Option<View>,
    ) -> Result<()> {
        let [m, depth] = left.shape;
        let other = right.unwrap_or(left);
        let runs = depth.div_ceil(run);
        assert!(parts.is_contiguous() && parts.cells() == runs * m * other.shape[0]);
        let partial_sums = if parts.element == Element::F32 { 8 * runs } else { runs };
        let row_sums = right.is_none().then(|| gpu.matrix([partial_sums, m], Element::F64)).transpose()?;
        let launch = Launch {
            blocks: [self.tiles, runs],
            threads: [self.threads, 1],
            shared: self.shared,
            together: false,
        };
        let arguments: Arguments = &[
            &left.raw(),
            &other.raw(),
            &[parts.start],
            &[row_sums.as_ref().map_or(0, |sums| sums.start)],
            &[run as u64],
        ];
        // SAFETY: the program has the operands' types and alignment, and each run has its own part and sums.
        unsafe { gpu.launch(&self.program, c"product", launch, arguments)? };
        row_sums.zip(sums).map_or(Ok(()), |(parts, to)| gpu.add_up(parts.view(), to, Update::Add, false))
    }
}
