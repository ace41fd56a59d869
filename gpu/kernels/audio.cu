// PCM to padded float, and the steps of a log-mel spectrogram on either side of the FFT, then context stacking.
//
// One thread writes one output value, padding included. sound_arguments.py mirrors the struct.

#define THREADS 256

struct Sound {
    const unsigned char* data;
    const float* mix;                       // (output channels, channels), row-major
    long long count;                        // samples per channel; the rest of the row is zeros
    long long sample_stride, channel_stride;  // in bytes
    int channels, sample_bytes, big_endian;
    int kind;  // 0 signed, 1 unsigned, 2 float32
};

__device__ inline long long thread_index() { return (long long)blockIdx.x * THREADS + threadIdx.x; }

__device__ inline float sample_at(const Sound& sound, const unsigned char* bytes) {
    unsigned bits = 0;  // filled from the top, so that every width has the same scale
    for (int i = 0; i < sound.sample_bytes; ++i)
        bits = bits >> 8 | (unsigned)bytes[sound.big_endian ? sound.sample_bytes - 1 - i : i] << 24;
    if (sound.kind == 2) return __uint_as_float(bits);
    return (float)(int)(sound.kind == 1 ? bits ^ 0x80000000u : bits) * (1.0f / 2147483648.0f);
}

// out is (rows, channels, width).
extern "C" __global__ void pcm_to_float(const Sound* sounds, float* out, long long size, long long channels,
                                        long long width) {
    const long long index = thread_index();
    if (index >= size) return;
    const long long sample = index % width, channel = index / width % channels;
    const Sound sound = sounds[index / width / channels];
    float sum = 0.0f;
    if (sample < sound.count) {
        for (int c = 0; c < sound.channels; ++c) {
            const float gain = sound.mix[channel * sound.channels + c];
            // Skipping keeps an infinity in one channel out of the others.
            if (gain != 0.0f)
                sum += gain * sample_at(sound, sound.data + sample * sound.sample_stride + c * sound.channel_stride);
        }
    }
    out[index] = sum;
}

// out is (size / n_fft, n_fft): windowed frames of the channels' mean, from frame `first` of the whole batch on.
// Each of the `rows` rows of `signal` has `frames` frames.
extern "C" __global__ void window_frames(const float* signal, const float* window, float* out, long long size,
                                         long long first, long long rows, long long channels, long long width,
                                         long long frames, long long n_fft, long long hop, long long lead) {
    const long long index = thread_index();
    if (index >= size) return;
    const long long frame = first + index / n_fft, row = frame / frames;
    const long long sample = frame % frames * hop - lead + index % n_fft;
    float sum = 0.0f;
    if (row < rows && sample >= 0 && sample < width)
        for (long long c = 0; c < channels; ++c) sum += signal[(row * channels + c) * width + sample];
    out[index] = sum / (float)channels * window[index % n_fft];
}

// out is (rows, frames, n_mels); `size` values are written, from frame `first` on. spectra is (frames, bins) complex.
// filters is (bins, n_mels), and filter m is zero outside bins bounds[2m] to bounds[2m + 1].
extern "C" __global__ void log_mel(const float* spectra, const float* filters, const long long* bounds,
                                   const long long* lengths, float* out, long long size, long long first,
                                   long long frames, long long bins, long long n_mels, float lowest) {
    const long long index = thread_index();
    if (index >= size) return;
    const long long mel = index % n_mels, frame = first + index / n_mels;
    const float* spectrum = spectra + index / n_mels * bins * 2;
    float sum = 0.0f;
    for (long long bin = bounds[2 * mel]; bin < bounds[2 * mel + 1]; ++bin) {
        const float real = spectrum[2 * bin], imaginary = spectrum[2 * bin + 1];
        sum += (real * real + imaginary * imaginary) * filters[bin * n_mels + mel];
    }
    const bool padding = frame % frames >= lengths[frame / frames];
    out[first * n_mels + index] = padding ? 0.0f : logf(sum < lowest ? lowest : sum);
}

// values is (rows, frames, features) and out is (rows, frames, span, features).
extern "C" __global__ void stack_context(const float* values, const long long* lengths, float* out, long long size,
                                         long long frames, long long features, long long left, long long span) {
    const long long index = thread_index();
    if (index >= size) return;
    const long long slot = index / features, row = slot / span / frames, frame = slot / span % frames;
    const long long neighbour = min(max(frame - left + slot % span, 0LL), lengths[row] - 1);
    out[index] = frame < lengths[row] ? values[(row * frames + neighbour) * features + index % features] : 0.0f;
}
